"""A new Application Load Balancer, with the listener that services add their rules to."""

from collections.abc import Sequence

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags
from ..config.errors import refuse
from ..operations.safeguards import Safeguards
from ..vpc.network import Network
from ..vpc.subnets import ByZone, Subnets, subnet_ids, with_zones
from .load_balancer_settings import LoadBalancerSettings
from .task_network import TaskNetwork

# These names hold only 32 characters, so the provider makes them unique and the tags say whose they are.
NAME_PREFIX = "rank-"
DEFAULT_PORTS = {"http": 80, "https": 443}
IDLE_SECONDS = 60  # The longest that a request may take, and so that a stopping task needs to be drained.


class Listener(Component):
    """A new Application Load Balancer with one listener, which several services can share.

    Args:
        name: The prefix of the resources' names.
        settings: Of these it uses `public`, `certificate_arn` and `source_ranges`. Default: internal, and HTTP.
        network: The network of the load balancer and the tasks.
        vpc_id: The VPC, instead of `network`.
        subnets: Its private subnets' ids, as a list or by zone.
        public_subnets: Its public subnets' ids, for a public load balancer.
        ports: The ports that it may connect to: those of the tasks, and 443 for an OIDC provider.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        settings: As given.
        listener: The listener.
        load_balancer: The load balancer.
        security_group: The load balancer's security group, which the tasks must admit.
        scheme: http or https.

    Raises:
        SettingsError: It would have subnets in fewer than two zones.
    """

    def __init__(
        self,
        name: str,
        settings: LoadBalancerSettings | None = None,
        *,
        network: Network | None = None,
        vpc_id: pulumi.Input[str] | None = None,
        subnets: Subnets | None = None,
        public_subnets: Subnets | None = None,
        ports: Sequence[pulumi.Input[int]],
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Listener", name, tags, opts, settings=settings, ports=ports)
        self.settings = settings = settings or LoadBalancerSettings()
        place, safeguards = TaskNetwork.of(name, network, vpc_id, subnets, public_subnets), safeguards or Safeguards()
        self.scheme = "https" if settings.certificate_arn else "http"
        port = DEFAULT_PORTS[self.scheme]

        def in_two_zones(by_zone: ByZone) -> pulumi.Output[list[str]]:
            if len(by_zone) < 2:
                kind = "public" if settings.public else "private"
                refuse([f"{name} needs {kind} subnets in two zones, but has {len(by_zone)}. Add one to the network."])
            return subnet_ids(by_zone)

        ids = with_zones(place.public_subnets if settings.public else place.subnets, in_two_zones, self.lookup())
        ranges = settings.source_ranges or [place.vpc_range(self.lookup())]
        sources = pulumi.Output.all(*ranges).apply(lambda known: list(dict.fromkeys(map(str, known))))
        self.security_group = aws.ec2.SecurityGroup(
            name,
            vpc_id=place.vpc_id,
            description="A load balancer",
            ingress=[{"protocol": "tcp", "from_port": port, "to_port": port, "cidr_blocks": sources}],
            # Not the VPC's range: the user's subnets may lie in a secondary one.
            egress=[
                {"protocol": "tcp", "from_port": each, "to_port": each, "cidr_blocks": ["0.0.0.0/0"]}
                for each in dict.fromkeys(ports)
            ],
            opts=self.child(),
        )
        hardening = safeguards.hardening
        self.load_balancer = aws.lb.LoadBalancer(
            name,
            name_prefix=NAME_PREFIX,
            load_balancer_type="application",
            internal=not settings.public,
            subnets=ids,
            security_groups=[self.security_group.id],
            idle_timeout=IDLE_SECONDS,
            drop_invalid_header_fields=True,
            enable_deletion_protection=safeguards.protect,
            access_logs={"bucket": hardening.log_bucket, "enabled": True} if hardening else None,
            opts=self.child(protect=safeguards.protect),
        )
        not_found: aws.lb.ListenerDefaultActionFixedResponseArgsDict = {
            "status_code": "404",
            "content_type": "text/plain",
        }
        self.listener = aws.lb.Listener(
            name,
            load_balancer_arn=self.load_balancer.arn,
            protocol=self.scheme.upper(),
            port=port,
            certificate_arn=settings.certificate_arn,
            ssl_policy="ELBSecurityPolicy-TLS13-1-2-2021-06" if settings.certificate_arn else None,
            default_actions=[{"type": "fixed-response", "fixed_response": not_found}],
            opts=self.child(),
        )
        self.register_outputs({"arn": self.listener.arn})


def once_within(parent: pulumi.Input[str]) -> pulumi.ResourceTransformation:
    """Aliases a listener's resources to their URNs up to release 0.2, when a `LoadBalancer` of this URN had them."""

    def alias(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult | None:
        if not isinstance(args.resource, pulumi.CustomResource):
            return None
        former = pulumi.ResourceOptions(aliases=[pulumi.Alias(parent=parent)])
        return pulumi.ResourceTransformationResult(args.props, pulumi.ResourceOptions.merge(args.opts, former))

    return alias
