import os

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile(
    "varinf",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("varinf")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="all tests, compiled as users' code is")


def pytest_configure(config):
    """Compiling is most of the suite's time, so it is made quick, and shared between processes."""
    os.environ["VARINF_CACHE_DIR"] = str(config.rootpath / "build" / "programs")
    if config.getoption("full"):
        return
    if jax.__version_info__ < (0, 11):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.fixture(autouse=True)
def effort(request):
    full, marked = request.config.getoption("full"), request.node.get_closest_marker
    if marked("slow") and not full:
        pytest.skip("slow: `make test-full` runs it")
    jax.config.update("jax_disable_most_optimizations", not (full or marked("optimized")))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """The names of the programs compiled while the test runs."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True, scope="module")
def few_programs():
    """Each compiled program holds memory maps, of which Linux allows a process about 65,000."""
    yield
    jax.clear_caches()
