import os

import pytest

slow_install = pytest.mark.skipif(
    not os.environ.get("AGYPROXY_TEST_INSTALLS"),
    reason="slow, and may need a package index: set AGYPROXY_TEST_INSTALLS=1",
)
