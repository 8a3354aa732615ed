"""What the end-to-end tests are built from."""

import pytest

pytest.register_assert_rewrite(
    "harness.firewall", "harness.namespace", "harness.shunt", "harness.stages", "harness.twins"
)
