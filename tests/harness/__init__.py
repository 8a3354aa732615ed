"""What the end-to-end tests are built from."""

import pytest

pytest.register_assert_rewrite("harness.namespace", "harness.shunt", "harness.twins")
