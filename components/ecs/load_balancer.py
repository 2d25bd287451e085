"""A target group and the listener rule that feeds it, on a new Application Load Balancer or the user's."""

from collections.abc import Sequence

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags, depending_on
from ..network import Network
from ..settings import refuse
from .load_balancer_settings import LoadBalancerSettings, look_up_listener

# These names hold only 32 characters, so the provider makes them unique and the tags say whose they are.
_NAME_PREFIX = "rank-"
_DEFAULT_PORTS = {"http": 80, "https": 443}
_IDLE_SECONDS = 60  # The longest that a request may take, and so that a stopping task needs to be drained.


class LoadBalancer(Component):
    """A target group and its listener rule, on a new Application Load Balancer or on your own listener.

    Args:
        name: The prefix of the resources' names.
        settings: The load balancer and its health check. Default: a new internal one that serves HTTP.
        network: The network of the load balancer and the tasks.
        port: The port on which the tasks listen.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        target_group_arn: The target group for an ECS service. Whatever uses it also waits for the rule.
        security_group_ids: The load balancer's security groups, which the tasks must admit to `port`.
        dns_name: The load balancer's own DNS name.
        url: Where clients send requests: the first host name with no wildcard, or else `dns_name`.

    Raises:
        SettingsError: A new load balancer would have subnets in fewer than two zones.
    """

    security_group_ids: Sequence[pulumi.Input[str]]
    dns_name: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: LoadBalancerSettings | None = None,
        *,
        network: Network,
        port: int,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("LoadBalancer", name, tags, opts)
        self.settings = settings = settings or LoadBalancerSettings()
        if settings.listener_arn:
            listener, balancer = look_up_listener(settings.listener_arn, self.lookup())
            self.security_group_ids = sorted(balancer.security_groups)
            self.dns_name = pulumi.Output.from_input(balancer.dns_name)
            scheme = listener.protocol.lower()
            listener_port = listener.port
            listener_arn = pulumi.Output.from_input(listener.arn)
        else:
            scheme = "https" if settings.certificate_arn else "http"
            listener_port = _DEFAULT_PORTS[scheme]
            listener_arn = self._create(name, network, scheme, listener_port, port).arn

        self.target_group = self._target_group(name, network, port)
        condition: aws.lb.ListenerRuleConditionArgsDict = {"path_pattern": {"values": ["/*"]}}
        if settings.host_names:
            condition = {"host_header": {"values": settings.host_names}}
        self.rule = aws.lb.ListenerRule(
            name,
            listener_arn=listener_arn,
            priority=settings.priority,
            conditions=[condition],
            actions=[{"type": "forward", "target_group_arn": self.target_group.arn}],
            opts=self.child(delete_before_replace=True),  # A target group serves one load balancer at a time.
        )
        # ECS refuses a target group that no load balancer uses yet.
        self.target_group_arn = depending_on(self.target_group.arn, self.rule)
        exact_hosts = [host for host in settings.host_names if "*" not in host and "?" not in host]
        host = exact_hosts[0] if exact_hosts else self.dns_name
        port_suffix = "" if listener_port == _DEFAULT_PORTS[scheme] else f":{int(listener_port)}"
        self.url = pulumi.Output.concat(scheme, "://", host, port_suffix)
        self.register_outputs({"url": self.url})

    def _create(self, name: str, network: Network, scheme: str, listener_port: int, port: int) -> aws.lb.Listener:
        settings = self.settings
        subnets = network.public_subnets if settings.public else network.private_subnets
        if len(subnets) < 2:
            kind = "public" if settings.public else "private"
            refuse([f"{name} needs {kind} subnets in two zones, but has {len(subnets)}. Add one to the network."])
        sources = [str(source) for source in dict.fromkeys(settings.source_ranges)] or [network.cidr]
        group = aws.ec2.SecurityGroup(
            name,
            vpc_id=network.vpc_id,
            description="A load balancer",
            ingress=[{"protocol": "tcp", "from_port": listener_port, "to_port": listener_port, "cidr_blocks": sources}],
            # Not the VPC's range: the user's subnets may lie in a secondary one.
            egress=[{"protocol": "tcp", "from_port": port, "to_port": port, "cidr_blocks": ["0.0.0.0/0"]}],
            opts=self.child(),
        )
        self.load_balancer = aws.lb.LoadBalancer(
            name,
            name_prefix=_NAME_PREFIX,
            load_balancer_type="application",
            internal=not settings.public,
            subnets=list(subnets.values()),
            security_groups=[group.id],
            idle_timeout=_IDLE_SECONDS,
            drop_invalid_header_fields=True,
            opts=self.child(),
        )
        self.security_group_ids, self.dns_name = [group.id], self.load_balancer.dns_name
        not_found: aws.lb.ListenerDefaultActionFixedResponseArgsDict = {
            "status_code": "404",
            "content_type": "text/plain",
        }
        return aws.lb.Listener(
            name,
            load_balancer_arn=self.load_balancer.arn,
            protocol=scheme.upper(),
            port=listener_port,
            certificate_arn=settings.certificate_arn,
            ssl_policy="ELBSecurityPolicy-TLS13-1-2-2021-06" if settings.certificate_arn else None,
            default_actions=[{"type": "fixed-response", "fixed_response": not_found}],
            opts=self.child(),
        )

    def _target_group(self, name: str, network: Network, port: int) -> aws.lb.TargetGroup:
        check = self.settings.health_check
        return aws.lb.TargetGroup(
            name,
            name_prefix=_NAME_PREFIX,
            vpc_id=network.vpc_id,
            target_type="ip",  # Tasks in awsvpc mode have addresses of their own.
            protocol="HTTP",
            port=port,
            deregistration_delay=_IDLE_SECONDS,
            # Requests differ a hundredfold in size, so taking turns would queue some behind a busy GPU.
            load_balancing_algorithm_type="least_outstanding_requests",
            health_check={
                "path": check.path,
                "matcher": "200",
                "interval": check.interval,
                "timeout": check.timeout,
                "healthy_threshold": check.healthy_threshold,
                "unhealthy_threshold": check.unhealthy_threshold,
            },
            opts=self.child(),
        )
