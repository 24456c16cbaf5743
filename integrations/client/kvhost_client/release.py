"""Checks an engine against the release that its adapter was tested with. Their interfaces are young, and drift."""

import dataclasses
import importlib
import logging
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Release:
    # As people write it. In lower case it names the package.
    engine: str
    tested: str
    # The members that the adapter uses, by module and name.
    used: Mapping[tuple[str, str], set[str]]
    # The class that the adapter extends, and the abstract methods that it implements.
    base: tuple[str, str]
    implemented: set[str]

    @property
    def logger(self) -> logging.Logger:
        """It is under the engine's name, so that it goes wherever the engine's own log does."""
        return logging.getLogger(f"{self.engine.lower()}.kvhost")

    def installed(self) -> str:
        return str(importlib.import_module(self.engine.lower()).__version__)

    def unknown_interface(self, difference: str) -> RuntimeError:
        return RuntimeError(
            f"kvhost-engines does not know the interface of {self.engine} {self.installed()}: {difference}. "
            f"Install {self.engine.lower()}=={self.tested}, or a kvhost-engines made for this release."
        )

    def require_known_interface(self) -> None:
        """Refuse a release that lacks a name that is used, and warn of any other that was not tested."""
        installed = self.installed()
        for (module, name), members in self.used.items():
            found = self._find(module, name)
            fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
            if missing := members.difference(dir(found), fields):
                raise self.unknown_interface(f"{name} has no {', '.join(sorted(missing))}")
        if added := set(getattr(self._find(*self.base), "__abstractmethods__", ())) - self.implemented:
            raise self.unknown_interface(f"a {self.base[1]} must now have {', '.join(sorted(added))}")
        if installed.partition("+")[0] != self.tested:
            self.logger.warning("kvhost is tested with %s %s, and this is %s", self.engine, self.tested, installed)

    def _find(self, module: str, name: str) -> object:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise self.unknown_interface(f"it has no {module}.{name}") from error
