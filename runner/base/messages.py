"""Words for the errors that are the user's to put right. Anything else is our bug, and keeps its traceback."""

from botocore import exceptions as aws
from botocore.parsers import ResponseParserError

from ..errors import RankyardError
from .terminal import printable

_BAD_CREDENTIALS = ("ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient", "InvalidAccessKeyId", "AuthFailure")
_SIGN_IN = "Sign in (`aws sso login` or `aws configure`), or choose a profile with --profile."


def message_for(error: Exception) -> str | None:
    """What to tell the user of this error, or None if it is a bug of ours."""
    message = _describe(error)
    return printable(message) if message else None


def _describe(error: Exception) -> str | None:
    match error:
        case RankyardError():
            return str(error)
        case aws.NoRegionError():
            return "No AWS region is set. Pass --region, or set AWS_REGION."
        case aws.NoCredentialsError() | aws.TokenRetrievalError() | aws.SSOError():
            return f"There are no usable AWS credentials ({error}). {_SIGN_IN}"
        case aws.ClientError() if error.response.get("Error", {}).get("Code", "").startswith(_BAD_CREDENTIALS):
            return f"AWS does not accept your credentials; they may have expired. {_SIGN_IN}"
        case aws.ClientError() if "AccessDenied" in str(error) or "(403)" in str(error):
            return f"{error}. Ask for the stack's submitterPolicyArn to be attached to you."
        case aws.ConnectionError() | aws.HTTPClientError():
            return f"{error}. Check your network and region, then try again."
        case ResponseParserError():
            return "AWS's reply could not be read. Check any proxy and AWS_ENDPOINT_URL, then try again."
        case aws.ClientError() | aws.BotoCoreError():
            return str(error)
        case OSError(filename=str() as path):
            return f"{path}: {error.strerror}."
        case OSError():
            return str(error)
    return None
