"""What a check reports."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError

from ..errors import RankyardError

Result = Literal["pass", "warn", "fail", "unknown"]
LABELS: dict[Result, str] = {"fail": "fail", "warn": "warn", "unknown": "could not check", "pass": "pass"}
_DENIED = ("AccessDenied", "UnauthorizedOperation", "NotAuthorized", "403")


@dataclass(frozen=True)
class Finding:
    name: str
    result: Result
    detail: str
    remedy: str = ""

    @classmethod
    def refusal(cls, name: str, error: Exception | str) -> "Finding":
        """A failed check, from an error. Each line of one states a fault in its first sentence, and then the remedy."""
        parts = [line.partition(". ") for line in str(error).splitlines()]
        detail = "\n".join(fault + stop.strip() for fault, stop, _ in parts)
        return cls(name, "fail", detail, "\n".join(rest for _, _, rest in parts if rest) or "Put that right.")


def is_denied(error: ClientError) -> bool:
    return str(error.response.get("Error", {}).get("Code")).startswith(_DENIED)


def guarded(name: str, check: Callable[[], Finding | Iterable[Finding]]) -> list[Finding]:
    """Run a check. If AWS will not answer it, its result is unknown: it neither passes nor stops the others."""
    findings: list[Finding] = []
    try:
        found = check()
        findings.extend([found] if isinstance(found, Finding) else found)
    except ClientError as error:
        if is_denied(error):
            remedy = "Ask to be given the stack's submitterPolicyArn, and for a service its operatorPolicyArn."
            findings.append(Finding(name, "unknown", f"AWS denied the call {error.operation_name}.", remedy))
        else:
            remedy = "Check again. If this stays, run `pulumi refresh --stack STACK` and `pulumi up --stack STACK`."
            findings.append(Finding(name, "unknown", str(error), remedy))
    except ResponseParserError:
        remedy = "Check any proxy, then check again."
        findings.append(Finding(name, "unknown", "AWS's reply could not be read.", remedy))
    except (BotoCoreError, RankyardError) as error:
        findings.append(Finding(name, "unknown", str(error), "Put that right, then check again."))
    return findings


@dataclass
class Checkup:
    subject: str
    sections: dict[str, list[Finding]] = field(default_factory=dict)

    def count(self, result: Result) -> int:
        return sum(finding.result == result for findings in self.sections.values() for finding in findings)

    @property
    def conclusion(self) -> str:
        if self.count("fail"):
            return "A job would not run: put right what failed, then check again."
        if self.count("unknown"):
            return "Nothing failed, but not everything could be checked."
        return "Nothing failed. Look at the warnings." if self.count("warn") else "Everything passed."

    def as_json(self) -> dict[str, Any]:
        findings = [{"section": title} | asdict(each) for title, found in self.sections.items() for each in found]
        return {"subject": self.subject, "ok": not self.count("fail"), "findings": findings}

    def as_text(self) -> str:
        lines = [f"Check of {self.subject}"]
        for title, findings in self.sections.items():
            lines += ["", title]
            for finding in findings:
                text = f"{finding.name}: {finding.detail}" + (f"\n-> {finding.remedy}" if finding.remedy else "")
                lines.append(f"  {LABELS[finding.result]:<16}" + text.replace("\n", "\n" + " " * 18))
        return "\n".join([*lines, "", self.conclusion])
