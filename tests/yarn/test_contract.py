import sys

import pytest

from tests.backends.contract import BackendContract
from tests.backends.remote import RemoteSubject
from tests.backends.test_contract import spec_of
from tests.yarn.pools import ONE_CLUSTER

pytestmark = ONE_CLUSTER


class TestYarn(BackendContract):
    @pytest.fixture
    async def subject(self, site, tmp_path):
        spec = spec_of("yarn", "python", yarn={"url": site.url, "python": sys.executable})
        async with RemoteSubject(spec, tmp_path, site.host).running() as subject:
            yield subject
