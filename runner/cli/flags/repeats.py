"""A flag that takes one value is refused when it is given twice, as the parser would silently keep the last."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand


class EachFlagOnce(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # Else the shell is completing a word.
            _, _, given = self.make_parser(ctx).parse_args(args=list(args))
            for parameter, times in Counter(given).items():
                if times > 1 and not parameter.multiple:
                    names = " or ".join([parameter.opts[0], *parameter.secondary_opts])
                    ctx.fail(f"{names} is given {times} times, but it takes one value. Give it once.")
        return super().parse_args(ctx, args)
