"""Fetching files from the Hugging Face hub, with an error that says what went wrong.

The client's own variables apply: HF_TOKEN, HF_HOME, HF_ENDPOINT, HF_HUB_OFFLINE and its two timeouts.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dsvideo.errors import UserError
from dsvideo.settings.units import shortened
from dsvideo.system.files import write_text

_WORTH_ANNOUNCING = 10**6  # bytes


class HubError(UserError):
    """The hub did not give a file."""

    def __init__(self, advice: str, reason: str) -> None:
        super().__init__(f"{advice} ({reason})")
        self.reason = reason


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None  # a branch, a tag or a commit; None is the main branch
    commit: str | None = None  # once the revision has been looked up

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    def look_up(self) -> tuple["Repository", list[str]]:
        """This repository at the commit that its revision names now, and that commit's files."""
        from huggingface_hub import HfApi, constants

        with self._explaining():
            # Without a timeout of its own, this request waits for a silent server for ever.
            info = HfApi().model_info(self.name, revision=self.revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return replace(self, commit=info.sha), [file.rfilename for file in info.siblings or []]

    def download(self, file: str) -> Path:
        """The file's place in the client's cache. On a terminal, the client shows a progress bar."""
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

        revision = self.commit or self.revision
        with self._explaining():
            if not isinstance(try_to_load_from_cache(self.name, file, revision=revision), str):
                # Ask once first. The download would retry a rate limit or an outage for minutes, then hide the cause.
                url = hf_hub_url(self.name, file, revision=revision)
                size = get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size
                if size and size >= _WORTH_ANNOUNCING:
                    print(f"Downloading {file} of {self} ({size / 1e6:,.0f} MB).", file=sys.stderr, flush=True)
            return Path(hf_hub_download(self.name, file, revision=revision))

    def mark_cached(self) -> None:
        """Point the cache's revision at this commit, once all its files are there.

        Asked for a branch, the client does this at the first file, and an outage then loses the last whole copy.
        """
        from huggingface_hub import constants

        folder = f"models--{self.name.replace('/', '--')}"
        pointer = Path(constants.HF_HUB_CACHE, folder, "refs", self.revision or "main")
        if self.commit and self.commit != self.revision:
            with suppress(OSError):  # A shared cache may be read-only.
                pointer.parent.mkdir(parents=True, exist_ok=True)
                write_text(pointer, self.commit)

    def cached_folder(self) -> Path | None:
        """Where an earlier download of this revision put its files."""
        from huggingface_hub import snapshot_download

        try:
            return Path(snapshot_download(self.name, revision=self.revision, local_files_only=True, allow_patterns=[]))
        except (OSError, ValueError):
            return None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The classes depend on the HTTP library that this version of the client uses.
            cause = error.__cause__ if _only_wraps(error) else error
            raise HubError(self._explanation(cause), _own_words(cause)) from None

    def _explanation(self, error: BaseException | None) -> str:
        from huggingface_hub import constants, errors

        status = _status(error)
        hub, by_hand = "the Hugging Face hub", "or download the model elsewhere and give its folder"
        if isinstance(error, errors.GatedRepoError):
            page = f"{constants.ENDPOINT}/{self.name}"
            return f"{self.name} is a gated model. Accept its terms at {page}, then set HF_TOKEN to your token."
        if isinstance(error, errors.RevisionNotFoundError):
            return f'{self.name} has no revision "{self.revision or "main"}". Give a branch, a tag or a commit after @.'
        if isinstance(error, errors.EntryNotFoundError) and status == 404:
            return f"A file of {self} is listed on {hub} but is not served. Try again later, {by_hand}."
        if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status == 404:
            return (
                f'"{self}" is no file or folder here, and {hub} shows no model of that name. '
                "Check the spelling. For a private model, set HF_TOKEN."
            )
        if status in (401, 403):
            return f"Access to {self} on {hub} is refused. Check HF_TOKEN and any proxy, {by_hand}."
        if status == 429:
            return f"Too many requests have gone to {hub}. Wait a few minutes, or set HF_TOKEN for more."
        if status:
            return f"Fetching {self} failed because {hub} is not working. Try again later, {by_hand}."
        if isinstance(error, errors.OfflineModeIsEnabled):
            return f'"{self}" is no file or folder here and is not in the cache. Unset HF_HUB_OFFLINE, {by_hand}.'
        if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
            return f"Cannot store {self} in {constants.HF_HUB_CACHE}: {error.strerror}. Set HF_HOME to another folder."
        return (
            f'"{self}" is no file or folder here, and {hub} does not answer at {constants.ENDPOINT}. '
            f"Check the network, {by_hand}."
        )


def _only_wraps(error: Exception) -> bool:
    from huggingface_hub.errors import LocalEntryNotFoundError

    return isinstance(error, LocalEntryNotFoundError) and error.__cause__ is not None


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _own_words(error: BaseException | None) -> str:
    """What the hub said, or else the client, as one short line."""
    if status := _status(error):
        words = [f"HTTP {status}", getattr(error, "server_message", None)]
    else:
        words = [type(error).__name__, str(error)]
    text = ": ".join(filter(None, words))
    return shortened("".join(letter if letter.isprintable() else " " for letter in text), 300)
