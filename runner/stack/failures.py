"""One clear message for each usual way in which the Pulumi CLI fails."""

import re
from collections.abc import Sequence
from pathlib import Path

NO_CLI = (
    "The Pulumi CLI is not on PATH. Install it from https://www.pulumi.com/docs/install/, "
    "then choose where state lives, for example with `pulumi login --local`."
)
_UNINFORMATIVE = re.compile(r"\w+ failed|an unhandled error occurred: program exited with non-zero exit code: \d+")
_KNOWN_FAILURES = {
    r"incorrect passphrase": (
        "The passphrase for stack {stack} is wrong. Set PULUMI_CONFIG_PASSPHRASE to the one that it was created with."
    ),
    r"passphrase must be set": (
        "Stack {stack} needs a passphrase, which encrypts the secrets in its state. Set PULUMI_CONFIG_PASSPHRASE."
    ),
    r"currently locked by|Another update is currently in progress": (
        "Stack {stack} is locked by another update{holder}. Wait for it. If it was killed, release the lock with "
        "`pulumi cancel --stack {stack}` in {folder}, then run `rankyard stack refresh {stack}`."
    ),
    r"organization name must be": (
        "Stack {stack} is not one of the project in {folder}. Name its own project's folder with --dir."
    ),
    r"PULUMI_ACCESS_TOKEN must be set": (
        "Pulumi does not know where to keep its state. Run `pulumi login --local`, or `pulumi login s3://BUCKET`."
    ),
    r"ExpiredToken|RequestExpired|InvalidClientTokenId|(?i:token (has|is) expired|SSO session has expired)": (
        "AWS does not accept your credentials; they may have expired. "
        "Sign in again (`aws sso login` or `aws configure`), or choose a profile with --profile."
    ),
    r"No valid credential sources|NoCredentialProviders|(?i:invalid credentials configured)": (
        "There are no usable AWS credentials. "
        "Sign in (`aws sso login` or `aws configure`), or choose a profile with --profile."
    ),
    r"public\.ecr\.aws.*(403|authorization token has expired)|(403|token has expired).*public\.ecr\.aws": (
        "ECR Public refused the base image, as it does once Docker's login there has expired. "
        "Run `docker logout public.ecr.aws`, and try again."
    ),
    r"toomanyrequests|429 Too Many Requests": (
        "A registry limits how fast images may be pulled, and refused the base image. Try again in a minute, "
        "or raise the limit by logging in to it with `docker login`."
    ),
    r"ImageTagAlreadyExists|cannot be overwritten because the (repository|tag) is immutable": (
        "The repository's tags are immutable, and it has this image's tag already. Set another with image.tag."
    ),
    r"(?i:because it is protected|marked for protection)": (
        "Stack {stack} is protected, and this would delete what it guards. To go on, first deploy protect: false."
    ),
    r"Cannot connect to the Docker daemon|failed to connect to any docker daemon": (
        "The stack builds images, but Docker does not answer. Start it, or name ready images with image.name."
    ),
}


def explain(output: str, errors: Sequence[str], stack: str, folder: Path) -> str:
    """The message for a failed Pulumi command, from all that it printed and from its error diagnostics."""
    holder = re.search(r"created by (.+? at \S+)", output)
    for pattern, message in _KNOWN_FAILURES.items():
        if re.search(pattern, output):
            return message.format(stack=stack, folder=folder, holder=f" ({holder[1]})" if holder else "")
    informative = [error for error in dict.fromkeys(errors) if not _UNINFORMATIVE.fullmatch(error)]
    if informative:
        return "\n".join(informative)
    stderr = output.rpartition("stderr:")[2].strip()
    return f"Pulumi failed: {stderr.removeprefix('error: ')}"
