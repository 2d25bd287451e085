"""A target group and the listener rule that feeds it, on a new Application Load Balancer or the user's."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags, depending_on
from ..config.errors import refuse
from ..config.inputs import OrOutput, when_known
from ..vpc.network import Network
from ..vpc.subnets import ByZone, Subnets, subnet_ids, with_zones
from .load_balancer_settings import LoadBalancerSettings, look_up_listener
from .task_network import TaskNetwork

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
        vpc_id: The VPC, instead of `network`.
        subnets: Its private subnets' ids, as a list or by zone.
        public_subnets: Its public subnets' ids, for a new public load balancer.
        port: The port on which the tasks listen.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        target_group_arn: The target group for an ECS service. Whatever uses it also waits for the rule.
        security_group_ids: The load balancer's security groups, which the tasks must admit to `port`.
        dns_name: The load balancer's own DNS name.
        arn_suffix: What CloudWatch calls the load balancer.
        url: Where clients send requests: the first host name with no wildcard, or else `dns_name`, and then the
            first path pattern's prefix.

    Raises:
        SettingsError: A new load balancer would have subnets in fewer than two zones.
    """

    security_group_ids: OrOutput[Sequence[pulumi.Input[str]]]
    dns_name: pulumi.Output[str]
    arn_suffix: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        settings: LoadBalancerSettings | None = None,
        *,
        network: Network | None = None,
        vpc_id: pulumi.Input[str] | None = None,
        subnets: Subnets | None = None,
        public_subnets: Subnets | None = None,
        port: pulumi.Input[int],
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("LoadBalancer", name, tags, opts)
        self.settings = settings = settings or LoadBalancerSettings()
        place = TaskNetwork.of(name, network, vpc_id, subnets, public_subnets)
        if settings.listener_arn:
            listener_arn, scheme, listener_port = self._join(settings.listener_arn)
        else:
            scheme = "https" if settings.certificate_arn else "http"
            listener_port = _DEFAULT_PORTS[scheme]
            listener_arn = self._create(name, place, scheme, listener_port, port).arn

        self.target_group = self._target_group(name, place.vpc_id, port)
        conditions: list[aws.lb.ListenerRuleConditionArgsDict] = []
        if settings.host_names:
            conditions.append({"host_header": {"values": settings.host_names}})
        if settings.path_patterns or not conditions:
            conditions.append({"path_pattern": {"values": settings.path_patterns or ["/*"]}})
        self.rule = aws.lb.ListenerRule(
            name,
            listener_arn=listener_arn,
            priority=settings.priority,
            conditions=conditions,
            actions=[{"type": "forward", "target_group_arn": self.target_group.arn}],
            opts=self.child(delete_before_replace=True),  # A target group serves one load balancer at a time.
        )
        # ECS refuses a target group that no load balancer uses yet.
        self.target_group_arn = depending_on(self.target_group.arn, self.rule)
        address = pulumi.Output.all(scheme=scheme, port=listener_port, hosts=settings.host_names, dns=self.dns_name)
        self.url = address.apply(lambda known: _url(**known, patterns=settings.path_patterns))
        self.register_outputs({"url": self.url})

    def _join(self, listener_arn: pulumi.Input[str]) -> tuple[Any, Any, Any]:
        """Look up the user's listener, and return its ARN, scheme and port."""

        def facts(arn: str) -> dict[str, Any]:
            listener, balancer = look_up_listener(arn, self.lookup())
            return {
                "groups": sorted(balancer.security_groups),
                "dns_name": balancer.dns_name,
                "suffix": listener.load_balancer_arn.partition(":loadbalancer/")[2],
                "scheme": listener.protocol.lower(),
                "port": listener.port,
            }

        found: Any = facts(listener_arn) if isinstance(listener_arn, str) else when_known(listener_arn, facts)
        self.security_group_ids = found["groups"]
        self.dns_name, self.arn_suffix = map(pulumi.Output.from_input, (found["dns_name"], found["suffix"]))
        return listener_arn, found["scheme"], found["port"]

    def _create(
        self, name: str, place: TaskNetwork, scheme: str, listener_port: int, port: pulumi.Input[int]
    ) -> aws.lb.Listener:
        settings = self.settings

        def in_two_zones(by_zone: ByZone) -> pulumi.Output[list[str]]:
            if len(by_zone) < 2:
                kind = "public" if settings.public else "private"
                refuse([f"{name} needs {kind} subnets in two zones, but has {len(by_zone)}. Add one to the network."])
            return subnet_ids(by_zone)

        subnets = with_zones(place.public_subnets if settings.public else place.subnets, in_two_zones, self.lookup())
        ranges = settings.source_ranges or [place.vpc_range(self.lookup())]
        sources = pulumi.Output.all(*ranges).apply(lambda known: list(dict.fromkeys(map(str, known))))
        group = aws.ec2.SecurityGroup(
            name,
            vpc_id=place.vpc_id,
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
            subnets=subnets,
            security_groups=[group.id],
            idle_timeout=_IDLE_SECONDS,
            drop_invalid_header_fields=True,
            opts=self.child(),
        )
        self.security_group_ids, self.dns_name = [group.id], self.load_balancer.dns_name
        self.arn_suffix = self.load_balancer.arn_suffix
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

    def _target_group(self, name: str, vpc_id: pulumi.Input[str], port: pulumi.Input[int]) -> aws.lb.TargetGroup:
        check = self.settings.health_check
        return aws.lb.TargetGroup(
            name,
            name_prefix=_NAME_PREFIX,
            vpc_id=vpc_id,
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


def _url(scheme: str, port: int, hosts: Sequence[str], dns: str, patterns: Sequence[str]) -> str:
    host = next((host for host in hosts if _is_exact(host)), dns)
    prefixes = [pattern.removesuffix("/*") for pattern in patterns if pattern.endswith("/*")]
    prefix = next(filter(_is_exact, prefixes), "")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS[scheme] else f':{int(port)}'}{prefix}"


def _is_exact(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern
