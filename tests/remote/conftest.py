import types

import pytest
import trustme


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """An authority, and its certificates for 127.0.0.1 and for another name."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    files = types.SimpleNamespace(**{name: folder / name for name in ("ca", "ours", "misnamed")})
    authority.cert_pem.write_to_path(files.ca)
    for path, name in ((files.ours, "127.0.0.1"), (files.misnamed, "other.invalid")):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(path)
    return files
