"""From a profile to what its sandbox can read and write."""

import os
import pwd
from contextlib import suppress
from functools import cache
from string import Template
from typing import NamedTuple

from orchestrator_bus.operations.sandbox import Profile
from orchestrator_worker.home import Home
from orchestrator_worker.launch import CannotStart, Reach
from orchestrator_worker.sandbox import checkout, programs
from orchestrator_worker.sandbox.mounts import Kind, Mounts, Trail, follow, is_under

_TEMPORARY = ("/tmp", "/var/tmp")
_SOCKETS = "/run"  # A read-only mount would not keep anyone from connecting to them.


class Place(NamedTuple):
    """Where a command works."""

    directory: str
    origin: str | None = None  # The workspace, if `directory` is a worktree of it.
    ours: tuple[str, ...] = ()  # What we keep in the workspace, for it to read.
    worktrees: str | None = None  # Where in the workspace we keep those of its items.


class Layout:
    def __init__(self, home: Home, profile: Profile, place: Place, env: dict[str, str]) -> None:
        self._home, self._profile, self._env = home, profile, env
        self._workspace = follow(place.directory)
        self.directory = self._workspace.real
        self._origin = os.path.realpath(place.origin) if place.origin else self.directory
        self._place = place
        self._data = _resolved(str(home.data_dir))
        self.checkout = None if profile.home else checkout.find(self.directory, _homes())
        self.mounts = Mounts("write" if profile.fs_mode == "inherit" else "read")
        self.readable = [self._declared(each) for each in profile.readable_paths]
        self._writable = [self._declared(each) for each in profile.writable_paths]
        if profile.fs_mode == "workspace_readonly":
            self.readable, self._writable = self.readable + self._writable, []
        self._changeable = [self.directory, *(each.real for each in self._writable)]

    def arrange(self, reach: Reach) -> None:
        self._hide()
        self._open_workspace()
        for trail in self.readable:
            self._require_no_way_out(trail)
            if trail.real != self.directory and os.path.exists(trail.real):
                self.mounts.set(trail, "read")
        for trail in (*self._writable, *map(follow, reach.writable)):
            self._require_no_way_out(trail)
            if trail in self._writable and not os.path.exists(trail.real):
                os.makedirs(trail.real)
            self.mounts.set(trail, "write")
        for source, target, is_writable in reach.mounts:
            self.mounts.substitute(_mount_point(target), source, "write" if is_writable else "read")
        self.mounts.set(self._data, "hidden")
        self.mounts.pin(self._data.real)
        self._reveal(reach)
        self._guard()

    def writable_trees(self) -> list[str]:
        """The parts of the workspace that the step can change."""
        kind_at, paths = self.mounts.kind_at, self.mounts.of_kind("write")
        inner = (each for each in paths if is_under(each, self.directory))
        return [e for e in inner if e == self.directory or kind_at(os.path.dirname(e)) != "write"]

    def _hide(self) -> None:
        profile, mounts = self._profile, self.mounts
        if profile.fs_mode != "inherit":
            for path in (*_TEMPORARY, *_homes()):
                if os.path.isdir(path):
                    mounts.set(_resolved(path), "scratch")
        if (profile.fs_mode, profile.network_mode) != ("inherit", "inherit"):
            mounts.set(_resolved(_SOCKETS), "scratch")
        mounts.set(self._data, "hidden")
        others = [self._origin]  # The user's own checkout, with whatever git ignores in it.
        if self.checkout and self.checkout.is_linked and self.checkout.common_dir.endswith("/.git"):
            others.append(os.path.dirname(self.checkout.common_dir))
        for path in others:
            if path != self.directory and path not in _homes() and os.path.isdir(path):
                mounts.set(Trail(path), "hidden")

    def _open_workspace(self) -> None:
        profile = self._profile
        is_home = profile.home and profile.fs_mode == "workspace_rw_scoped"
        kind: Kind = "write" if is_home or profile.fs_mode == "inherit" else "read"
        if self.checkout and self.checkout.is_linked:
            self.mounts.set(Trail(self.checkout.top), kind)
        self.mounts.set(self._workspace, kind)

    def _reveal(self, reach: Reach) -> None:
        own = os.fsdecode(self._home.tools), str(self._home.relay_socket)
        trails = [*programs.own_files(), *map(_resolved, own), follow("/etc/resolv.conf")]
        trails += map(follow, self._profile.home.skills if self._profile.home else ())
        trails += programs.needed_by(self._env.get("PATH", ""), self._changeable)
        for trail in map(follow, reach.readable):
            self._require_no_way_out(trail)
            trails.append(trail)
        if self._origin != self.directory:
            trails += [e for e in map(follow, self._place.ours) if is_under(e.real, self._origin)]
        if self.checkout:
            trails += [Trail(self.checkout.common_dir), Trail(self.checkout.git_dir)]
        for trail in sorted(set(trails)):
            self.mounts.reveal(trail)

    def _guard(self) -> None:
        """What the worker or the user's git would run on the host."""
        paths = [each.real for each in programs.own_files()]
        paths += [f"{self._origin}/{self._place.worktrees}"] if self._place.worktrees else []
        paths += [each for each in _own_search_path() if is_under(each, self.directory)]
        if found := self.checkout:
            paths += [f"{found.top}/.git", found.common_dir, *found.hook_directories()]
        if self._profile.fs_mode == "inherit":
            paths += [
                os.path.realpath(os.path.expanduser(e)) for e in ("~/.gitconfig", "~/.config/git")
            ]
        for path in sorted(paths):
            if self.mounts.kind_at(path) == "write" and os.path.exists(path):
                self.mounts.guard(os.path.realpath(path))
                self.mounts.pin(path)

    def _declared(self, text: str) -> Trail:
        variables = {**os.environ, **self._env} if "$" in text else {}
        try:
            path = Template(os.path.expanduser(text)).substitute(variables)
        except (KeyError, ValueError):
            lack = f"the profile's path {text} names a variable that is not set"
            raise CannotStart(
                f"[sandbox_path_invalid] {lack}; set it, or change the path"
            ) from None
        trail, home = follow(os.path.join(self.directory, path)), self._profile.home
        if not is_under(trail.real, self.directory):
            if not os.path.isabs(path):
                raise _way_out(text, self.directory)
            if home and not any(is_under(trail.real, root) for root in home.shareable_roots):
                lack = f"{text} leads to {trail.real}, which is under no shareable root"
                raise CannotStart(f"[FILE_SHARING_PATH_OUTSIDE_CEILING] {lack}")
        return trail

    def _require_no_way_out(self, trail: Trail) -> None:
        """An earlier step may have left a link where this one is given access."""
        for link, _ in trail.links:
            areas = [area for area in self._changeable if is_under(link, area)]
            if areas and not any(is_under(trail.real, area) for area in areas):
                raise _way_out(link, areas[0])


def _mount_point(path: str) -> str:
    """Bubblewrap would follow a link that an earlier step had left there."""
    if os.path.islink(path):
        os.unlink(path)
    return os.path.realpath(path)


def _way_out(path: str, directory: str) -> CannotStart:
    remedy = "if that is meant, give the profile the absolute path that it leads to"
    return CannotStart(f"[path_outside_workspace] {path} leads out of {directory}; {remedy}")


@cache
def _own_search_path() -> list[str]:
    """Where the worker looks for git. It may have been started with a project's `.venv` active."""
    return [*map(os.path.realpath, os.get_exec_path())]


@cache
def _homes() -> list[str]:
    """A system user's entry may name a directory such as /bin, which is not its own."""
    paths = {os.path.expanduser("~")}
    with suppress(KeyError, OSError):
        listed = pwd.getpwuid(os.getuid()).pw_dir
        paths |= {listed} if os.stat(listed).st_uid == os.getuid() else set()
    return sorted((paths | {*map(os.path.realpath, paths)}) - {"/"})


_resolved = cache(follow)
