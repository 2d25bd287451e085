"""A target group and the listener rule that feeds it, on a new Application Load Balancer or the user's."""

from collections.abc import Sequence
from typing import Any, cast

import pulumi
import pulumi_aws as aws

from ..component import Component, Tags, depending_on
from ..config.errors import refuse
from ..config.inputs import OrOutput, is_known, resolved, when_known
from ..operations.safeguards import Safeguards
from ..vpc.network import Network
from ..vpc.subnets import Subnets
from .listener import DEFAULT_PORTS, IDLE_SECONDS, NAME_PREFIX, Listener, once_within
from .load_balancer_settings import BALANCER_KEYS, LoadBalancerSettings, admission_problems, look_up_listener
from .secrets import secret_value
from .task_network import TaskNetwork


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
        listener: A `Listener` to share with other services. Default: a new one, unless the settings name yours.
        has_token: Whether the tasks demand a token. Without one or OIDC, a listener may not be open to the world.
        safeguards: What the stack's `protect` and `hardened` ask for. Default: nothing.
        tags: Tags for every resource that takes them.
        opts: Pulumi's resource options.

    Attributes:
        target_group_arn: The target group for an ECS service. Whatever uses it also waits for the rule.
        security_group_ids: The load balancer's security groups, which the tasks must admit to `port`.
        listener_arn: The listener that has the rule.
        dns_name: The load balancer's own DNS name.
        arn_suffix: What CloudWatch calls the load balancer.
        request_label: What `QueueScaling` calls the target group.
        url: Where clients send requests: the first host name with no wildcard, or else `dns_name`, and then the
            first path pattern's prefix.

    Raises:
        SettingsError: A new load balancer would have subnets in fewer than two zones, or anyone could use it.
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
        listener: Listener | None = None,
        has_token: bool = False,
        safeguards: Safeguards | None = None,
        tags: Tags | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("LoadBalancer", name, tags, opts, settings=settings, port=port)
        self.settings = settings = settings or LoadBalancerSettings()
        place = TaskNetwork.of(name, network, vpc_id, subnets, public_subnets)
        if settings.listener_arn:
            listener_arn, scheme, listener_port = self._join(settings.listener_arn)
        else:
            listener = listener or Listener(
                name,
                settings,
                network=network,
                vpc_id=vpc_id,
                subnets=subnets,
                public_subnets=public_subnets,
                ports=[port, *([443] if settings.oidc else [])],
                safeguards=safeguards,
                opts=self.child(transformations=[once_within(self.urn)]),
            )
            settings = settings.model_copy(update={key: getattr(listener.settings, key) for key in BALANCER_KEYS})
            self.load_balancer, self.security_group_ids = listener.load_balancer, [listener.security_group.id]
            self.dns_name, self.arn_suffix = self.load_balancer.dns_name, self.load_balancer.arn_suffix
            listener_arn, scheme, listener_port = listener.listener.arn, listener.scheme, DEFAULT_PORTS[listener.scheme]

        def once_guarded(known: LoadBalancerSettings) -> pulumi.Input[str]:
            refuse(admission_problems(known, name, has_token=has_token, opts=self.lookup()))
            return cast(pulumi.Input[str], listener_arn)

        self.listener_arn = when_known(settings if is_known(settings) else resolved(settings), once_guarded)
        self.target_group = self._target_group(name, place.vpc_id, port)
        conditions: list[aws.lb.ListenerRuleConditionArgsDict] = []
        if settings.host_names:
            conditions.append({"host_header": {"values": settings.host_names}})
        if settings.path_patterns or not conditions:
            conditions.append({"path_pattern": {"values": settings.path_patterns or ["/*"]}})
        self.rule = aws.lb.ListenerRule(
            name,
            listener_arn=self.listener_arn,
            priority=settings.priority,
            conditions=conditions,
            actions=self._actions(),
            opts=self.child(delete_before_replace=True),  # A target group serves one load balancer at a time.
        )
        # ECS refuses a target group that no load balancer uses yet.
        self.target_group_arn = depending_on(self.target_group.arn, self.rule)
        self.request_label = pulumi.Output.concat(self.arn_suffix, "/", self.target_group.arn_suffix)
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

    def _actions(self) -> list[aws.lb.ListenerRuleActionArgsDict]:
        forward: aws.lb.ListenerRuleActionArgsDict = {"type": "forward", "target_group_arn": self.target_group.arn}
        if not (oidc := self.settings.oidc):
            return [forward]
        secret: pulumi.Output[str] = when_known(
            oidc.client_secret, lambda reference: secret_value(reference, self.lookup())
        )
        provider: Any = dict(oidc) | {"client_secret": secret}
        return [{"type": "authenticate-oidc", "order": 1, "authenticate_oidc": provider}, forward | {"order": 2}]

    def _target_group(self, name: str, vpc_id: pulumi.Input[str], port: pulumi.Input[int]) -> aws.lb.TargetGroup:
        check = self.settings.health_check
        return aws.lb.TargetGroup(
            name,
            name_prefix=NAME_PREFIX,
            vpc_id=vpc_id,
            target_type="ip",  # Tasks in awsvpc mode have addresses of their own.
            protocol="HTTP",
            port=port,
            deregistration_delay=IDLE_SECONDS,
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
    return f"{scheme}://{host}{'' if port == DEFAULT_PORTS[scheme] else f':{int(port)}'}{prefix}"


def _is_exact(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern
