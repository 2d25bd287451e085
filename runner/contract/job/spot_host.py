"""The folder in which a Spot instance tells its container what only the host may ask AWS."""

ON_HOST, IN_CONTAINER = "/run/rankyard", "/rankyard/host"
VARIABLE = "RANKYARD_HOST_DIR"
NOTICE = "notice"  # It appears about two minutes before the instance is taken back.
INSTANCE_TYPE = "instance-type"
WARNING = "warning"  # Something that went wrong on the host, for the job's log.
