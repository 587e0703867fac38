"""A Ray instance that binds only to loopback, with no dashboard, usage statistics or cloud-metadata probes."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

# Ray reads the first variable at import. Despite its name, it applies on every operating system.
LOCAL_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ.update(LOCAL_ENVIRONMENT)


@contextmanager
def local_ray(cpus=2):
    import ray
    from ray._private import ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Import support.local_ray before ray."
    # The directory's path must be short, because it contains Unix sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home_directory:
        # Without this file Ray queries the metadata services for its cloud provider, even without statistics.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        with patch.dict(os.environ, HOME=home_directory):
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                resources={"TPU": 0},  # A TPU would be looked up in the metadata service too.
                object_store_memory=100 * 2**20,
                include_dashboard=False,
                log_to_driver=False,
                _temp_dir=home_directory,
            )
            try:
                yield
            finally:
                ray.shutdown()
