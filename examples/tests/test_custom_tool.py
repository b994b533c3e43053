from agyproxy.testing import Kernel, simulate
from examples.custom_tool import Calendar


async def test_the_agent_can_add_days():
    async with simulate(Calendar(), agent=Kernel(connect_mcp=True)) as editor:
        leap = await editor.prompt('mcp calendar add_days {"start": "2028-02-27", "days": 3}')
        far = await editor.prompt('mcp calendar add_days {"start": "9999-12-31", "days": 1}')
    assert leap.text == "Wednesday, 2028-03-01"
    assert "outside the years 1 to 9999" in far.text
