"""Give the agent a tool for date arithmetic, which models tend to get wrong.

agyproxy --load examples/custom_tool.py
"""

from datetime import date, timedelta

from agyproxy import UserError
from agyproxy.tools import ToolProvider, tool


class Calendar(ToolProvider):
    @tool
    def add_days(self, start: date, days: int) -> str:
        """The date and weekday that lie some days after `start`, or before it if negative."""
        try:
            return f"{start + timedelta(days):%A, %Y-%m-%d}"
        except OverflowError:
            raise UserError("That is outside the years 1 to 9999.") from None
