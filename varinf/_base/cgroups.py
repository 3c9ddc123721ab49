"""The memory limits of Linux's control groups, as containers and Slurm set them.

A process is held to the limit of its own group and to that of every group above it. Each limit
covers all the processes in its group, so their memory counts too.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_NO_LIMIT = 2**60
"""Version 1 has no word for "unlimited", and gives a number near 2^63."""


@dataclass(frozen=True)
class _Names:
    """What a version of control groups calls its files, and the statistics of its page cache."""

    limit: str
    usage: str
    page_cache: tuple[str, str]


_VERSION_1 = _Names(
    limit="memory.limit_in_bytes",
    usage="memory.usage_in_bytes",
    page_cache=("total_active_file", "total_inactive_file"),
)
_VERSION_2 = _Names(
    limit="memory.max", usage="memory.current", page_cache=("active_file", "inactive_file")
)


@dataclass(frozen=True)
class Group:
    """A control group whose processes may take `limit` bytes between them."""

    folder: Path
    limit: int
    names: _Names

    def cap(self, free: int) -> int:
        """`free` bytes, or as many as this group has left if that is fewer."""
        unused = self.limit - (_number(self.folder / self.names.usage) or 0)
        if unused >= free:
            return free
        # The usage includes cached files, which the kernel drops when it needs the memory.
        statistics = _statistics(self.folder)
        page_cache = sum(statistics.get(name, 0) for name in self.names.page_cache)
        return max(0, min(free, self.limit, unused + page_cache))


def limited_groups(root: Path = Path("/")) -> list[Group]:
    """The groups that limit this process's memory. `root` is the folder that holds proc and sys."""
    groups = []
    for names, mount, own_path in _hierarchies(root):
        for path in (own_path, *own_path.parents):
            folder = mount / path
            limit = _number(folder / names.limit) or _NO_LIMIT
            if folder == mount:  # Version 1 also tells the limits of groups out of our sight.
                limit = min(limit, _statistics(folder).get("hierarchical_memory_limit", limit))
            if limit < _NO_LIMIT:
                groups.append(Group(folder, limit, names))
    return groups


def _hierarchies(root: Path) -> Iterator[tuple[_Names, Path, PurePosixPath]]:
    """Each mounted tree of groups that may control memory, and our group's path within it."""
    memberships = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if controllers == "":
            memberships[_VERSION_2] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            memberships[_VERSION_1] = PurePosixPath(path)
    for line in _lines(root / "proc/self/mountinfo"):
        mount_fields, _, system_fields = line.partition(" - ")
        if not system_fields.startswith("cgroup"):
            continue
        mounted_group, mount_point = mount_fields.split()[3:5]
        file_system, *_, options = system_fields.split()
        if file_system == "cgroup2":
            names = _VERSION_2
        elif file_system == "cgroup" and "memory" in options.split(","):
            names = _VERSION_1
        else:
            continue
        own = memberships.get(names)
        if own is not None:
            # A container is often shown only its own part of the tree.
            is_within = own.is_relative_to(mounted_group) and ".." not in own.parts
            own_path = own.relative_to(mounted_group) if is_within else PurePosixPath()
            yield names, root / mount_point.lstrip("/"), own_path


def _lines(path: Path) -> list[str]:
    """A file's lines. Other systems, and groups without a limit, have no such file."""
    with suppress(OSError):
        return path.read_bytes().decode(errors="surrogateescape").splitlines()
    return []


def _number(path: Path) -> int | None:
    lines = _lines(path)
    return int(lines[0]) if lines and lines[0].isdecimal() else None


def _statistics(folder: Path) -> dict[str, int]:
    pairs = (line.partition(" ") for line in _lines(folder / "memory.stat"))
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}
