"""A load balancer's settings, and their checks against the network."""

from collections.abc import Collection
from ipaddress import IPv4Network
from typing import Annotated, Any, Self

import pulumi
import pulumi_aws as aws
from pydantic import Field, model_validator

from ..config.inputs import OrOutput
from ..config.settings import ComponentSettings, Seconds, SecretReference, matching
from ..look_ups import once, reason_of
from ..vpc.network_settings import NetworkSettings, network_zones

ListenerArn = Annotated[
    str,
    matching(
        r"arn:[\w-]+:elasticloadbalancing:[\w-]+:\d{12}:listener/app/\S+",
        "it must be the ARN of an Application Load Balancer's listener, which has :listener/app/ in it",
    ),
]
CertificateArn = Annotated[
    str, matching(r"arn:[\w-]+:(acm|iam):\S+", "a certificate is named by ARN, like arn:aws:acm:REGION:ACCOUNT:...")
]
HostName = Annotated[
    str,
    matching(
        r"(?=.{1,128}$)[A-Za-z0-9*?.-]+\.[A-Za-z]+",
        "a host name has no scheme, port or path. Write it like bert.example.com",
    ),
]
PathPattern = Annotated[
    str, matching(r"/[\w.$/~\"'@:+&*?-]{0,127}", "a path pattern starts with a slash and has no space, like /bert/*")
]
UrlPath = Annotated[str, matching(r"/\S{0,1023}", "a path starts with a slash and has no space, like /health")]
HttpsUrl = Annotated[str, matching(r"https://\S+", "the provider's address starts with https://")]
BALANCER_KEYS = ("public", "certificate_arn", "source_ranges")  # The others are of one service's rule.
_WIDEST_NETWORK = 8  # No company has more addresses than a /8.


class OidcSettings(ComponentSettings):
    """Configures sign-in at the load balancer, with the values that your OpenID Connect provider gives."""

    issuer: OrOutput[HttpsUrl] = Field(description="The provider's issuer.")
    authorization_endpoint: OrOutput[HttpsUrl] = Field(description="Its authorization endpoint.")
    token_endpoint: OrOutput[HttpsUrl] = Field(description="Its token endpoint.")
    user_info_endpoint: OrOutput[HttpsUrl] = Field(description="Its user info endpoint.")
    client_id: OrOutput[str] = Field(description="Your client's id. Its redirect is https://HOST/oauth2/idpresponse.")
    client_secret: OrOutput[SecretReference] = Field(description="secretsmanager:NAME, ssm:/NAME, or an ARN of either.")


class HealthCheckSettings(ComponentSettings):
    """Configures how the load balancer decides that a task is healthy."""

    path: UrlPath = Field("/", description="The path that answers 200 when a task is healthy.")
    interval: Seconds = Field(15, ge=5, le=300, description="The time between checks.")
    timeout: Seconds = Field(5, ge=2, le=120, description="How long a check waits.")
    healthy_threshold: int = Field(2, ge=2, le=10, description="Passes in a row before a task gets requests.")
    unhealthy_threshold: int = Field(3, ge=2, le=10, description="Failures in a row before a task is replaced.")

    @model_validator(mode="after")
    def _checks_do_not_overlap(self) -> Self:
        if self.timeout >= self.interval:
            raise ValueError(f"timeout is {self.timeout}, but it must be less than interval, {self.interval}. Lower it")
        return self


class LoadBalancerSettings(ComponentSettings):
    """Configures how HTTP requests reach the service: by a new load balancer, or by a rule on your own listener."""

    listener_arn: OrOutput[ListenerArn] | None = Field(
        None, description="Add a rule to your listener, instead of a new balancer."
    )
    public: bool = Field(False, description="Face the internet. It needs `certificateArn` and `sourceRanges`.")
    certificate_arn: OrOutput[CertificateArn] | None = Field(
        None, description="Serve HTTPS on 443, instead of HTTP on 80."
    )
    source_ranges: list[OrOutput[IPv4Network]] = Field(
        [], max_length=60, description="Who may connect. Default: the VPC."
    )
    host_names: list[OrOutput[HostName]] = Field(
        [], max_length=5, description="The hosts that the rule matches. Default: any."
    )
    path_patterns: list[PathPattern] = Field(
        [], description="The paths that it matches, such as /bert/*. rankyard's server answers below any prefix."
    )
    priority: int | None = Field(None, ge=1, le=50000, description="The rule's priority. Default: the next free one.")
    oidc: OidcSettings | None = Field(None, description="Admit only those who sign in. It needs HTTPS.")
    health_check: HealthCheckSettings = Field(HealthCheckSettings(), description="How tasks are checked.")
    grace_period: Seconds = Field(
        600, ge=0, description="How long a new task may fail checks while it loads its model."
    )

    @model_validator(mode="after")
    def _is_safe_and_whole(self) -> Self:
        if self.listener_arn and (self.public or self.certificate_arn or self.source_ranges):
            raise ValueError("public, certificateArn and sourceRanges are for a new one. Remove them, or listenerArn")
        if self.listener_arn and not self.host_names and not self.path_patterns:
            raise ValueError(
                "with no hostNames or pathPatterns the rule would take all of your listener's requests. Add one"
            )
        if len(self.host_names) + len(self.path_patterns) > 5:
            raise ValueError("a rule matches at most five hostNames and pathPatterns together. Remove some")
        if self.public and not (self.certificate_arn and self.source_ranges):
            raise ValueError(
                "public is true, so it must serve HTTPS, and say to whom. Set both certificateArn and sourceRanges"
            )
        if self.oidc and not (self.certificate_arn or self.listener_arn):
            raise ValueError("oidc is set, but a load balancer signs people in only over HTTPS. Set certificateArn")
        return self


def look_up_listener(
    listener_arn: str, opts: pulumi.InvokeOptions | None = None
) -> tuple[aws.lb.GetListenerResult, aws.lb.GetLoadBalancerResult]:
    listener = once(aws.lb.get_listener)(arn=listener_arn, opts=opts)
    return listener, once(aws.lb.get_load_balancer)(arn=listener.load_balancer_arn, opts=opts)


def admission_problems(
    settings: LoadBalancerSettings, key: str, *, has_token: bool, opts: pulumi.InvokeOptions | None = None
) -> list[str]:
    """Whether anyone on the internet could use the service. The settings hold no Output."""
    if settings.listener_arn:
        listener, balancer = look_up_listener(settings.listener_arn, opts)
        if settings.oidc and listener.protocol != "HTTPS":
            return [f"{key}.oidc is set, but your listener serves {listener.protocol}. Name one that serves HTTPS."]
        is_open = balancer.internal is False and _admit_everyone(balancer.security_groups, opts)
    else:
        is_open = settings.public and any(each.prefixlen < _WIDEST_NETWORK for each in settings.source_ranges)
    if not is_open or has_token or settings.oidc:
        return []
    return [
        f"{key} is open to the whole internet, but asks for no credentials. "
        "Set the service's `token`, or loadBalancer.oidc, or admit only your own addresses."
    ]


def _admit_everyone(groups: Collection[str], opts: pulumi.InvokeOptions | None) -> bool:
    def with_rule(name: str, everyone: str) -> Collection[str]:
        filters: Any = [{"name": "group-id", "values": sorted(groups)}, {"name": name, "values": [everyone]}]
        return once(aws.ec2.get_security_groups)(filters=filters, opts=opts).ids

    return bool(with_rule("ip-permission.cidr", "0.0.0.0/0") or with_rule("ip-permission.ipv6-cidr", "::/0"))


def load_balancer_problems(
    settings: LoadBalancerSettings,
    network: NetworkSettings,
    task_zones: Collection[str],
    key: str,
    opts: pulumi.InvokeOptions | None = None,
) -> list[str]:
    """`task_zones` are where tasks may land. A balancer sends nothing to a zone in which it has no subnet."""
    if settings.listener_arn:
        try:
            _, balancer = look_up_listener(settings.listener_arn, opts)
        except Exception as error:  # A failed look-up has no narrower type.
            return [f"{key}.listenerArn cannot be read. Check the ARN and its region. ({reason_of(error)})"]
        if balancer.vpc_id != network.vpc_id:
            return [f"{key}.listenerArn is in {balancer.vpc_id}, but the tasks are not. Set network.vpcId to that VPC."]
        zones = [once(aws.ec2.get_subnet)(id=subnet, opts=opts).availability_zone for subnet in balancer.subnets]
        way_out = "Add one to your load balancer, or take the zone out of network.privateSubnetIds"
    else:
        if settings.public and not network.vpc_id and network.cidr.prefixlen > 19:
            return [f"{key}.public is true, but network.cidr, {network.cidr}, leaves it too few addresses. Use a /19."]
        subnets = network.public_subnet_ids if settings.public else network.private_subnet_ids
        zones = network_zones(network.model_copy(update={"private_subnet_ids": subnets}), opts)
        way_out = f"Add one to network.{'public' if settings.public else 'private'}SubnetIds"
    if settings.oidc and network.nat == "none" and not settings.public:
        return [f"{key}.oidc needs a way to your provider, but network.nat is none. Use the service's `token`."]
    if len(zones) < 2:
        return [f"{key} needs subnets in two zones, but has {len(zones)}. {way_out}."]
    if unreached := sorted(set(task_zones) - set(zones)):
        return [f"{key} has no subnet in {', '.join(unreached)}, so tasks there would get no requests. {way_out}."]
    return []
