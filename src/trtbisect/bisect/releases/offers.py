"""The releases that can be tried: the published ones of a package, or those that the user's targets have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from trtbisect import targets
from trtbisect.errors import BadInput, TargetUnusable
from trtbisect.store.releases import Origin, numbers_of
from trtbisect.targets.flags import NoEquivalent, translate
from trtbisect.targets.flags.options import FIRST_RELEASE, options_of
from trtbisect.targets.pip import cache, packages, requirement
from trtbisect.targets.pip.installer import NotInstalled
from trtbisect.targets.profiles import PIP, is_pip

Say = Callable[[str], None]


@dataclass(frozen=True)
class Skip:
    reason: str
    """Completes "..., because", and is published."""
    detail: str

    @classmethod
    def after(cls, error: Exception) -> "Skip":
        if isinstance(error, NoEquivalent):
            name = error.flag.partition("=")[0]
            return cls(f"{name if name in FIRST_RELEASE else 'a flag'} has no equivalent there", str(error))
        reason = (
            "the install failed" if isinstance(error, NotInstalled) else "TensorRT could not be used there"
        )
        return cls(reason, str(error))


@dataclass(frozen=True)
class Offer:
    target: str
    tensorrt: str = ""
    skip: Skip | None = None
    """If it is known already that it cannot be used."""


def own_package(origin: Origin, found_with: str) -> str:
    """Always one of NVIDIA's, since a stranger may have written `origin` and the target `found_with`."""
    if is_pip(found_with):
        for package in sorted((*packages.TENSORRT, *packages.RTX), key=len, reverse=True):
            if found_with.removeprefix(PIP).strip().lower().replace("_", "-").startswith(package):
                return package
    if origin.module or origin.tensorrt:
        family = packages.RTX if origin.is_rtx else packages.TENSORRT
        return packages.installed_here(family) or family[0]
    if here := packages.installed_here((*packages.TENSORRT, *packages.RTX)):
        return here
    raise BadInput(
        "the run does not say which TensorRT it used. Name the package, as in --package tensorrt-cu12."
    )


async def of_package(package: str, flags: Sequence[str], say: Say) -> list[Offer]:
    """`package` may limit its versions, as in `tensorrt-cu12>=10.3`."""
    wanted = requirement.parse(package, Path.cwd())
    if wanted.source:
        raise BadInput(f"--package takes a name. For one wheel, give --target {PIP}{package}")
    newest: dict[tuple[int, ...], Version] = {}
    for version in wanted.versions.filter(await cache.versions(wanted.package, say)):
        newest[version.release] = version  # A post-release only mends the packaging.
    if not newest:
        raise BadInput(f"no release of {wanted.package} is {wanted.versions}. Widen the range.")
    foreseeable = flags if wanted.package in packages.TENSORRT else ()
    return [
        Offer(f"{PIP}{wanted.at(version).argument}", str(version), _dropped(foreseeable, version))
        for version in newest.values()
    ]


def _dropped(flags: Sequence[str], version: Version) -> Skip | None:
    """It takes no download to know that a release has dropped a flag, as 11 has dropped --fp16."""
    series = (version.major, version.minor)
    older = [flag for flag in flags if FIRST_RELEASE.get(flag.partition("=")[0], series) < series]
    try:
        translate(older, options_of(series))
    except NoEquivalent as error:
        return Skip.after(error)
    return None


async def of_targets(names: Sequence[str], origin: Origin, say: Say) -> list[Offer]:
    """Asks each for its release."""
    offers, products = [], {}
    # A mistake in the last name should not cost the connections to the first.
    for target in [
        targets.resolve(name, check=None, cwd=Path.cwd(), say=say) for name in dict.fromkeys(names)
    ]:
        try:
            environment = await target.open()
            has = Origin(tensorrt=environment.tensorrt, module=environment.module)
            products[target.name] = has.is_rtx
            unknown = Skip("its release is unknown", "It does not say which release it has.")
            offers.append(Offer(target.name, has.tensorrt, None if numbers_of(has.tensorrt) else unknown))
        except (BadInput, TargetUnusable) as error:
            offers.append(Offer(target.name, skip=Skip.after(error)))
        finally:
            await target.close()
    if len(set(products.values())) > 1:
        others = ", ".join(name for name, is_rtx in products.items() if is_rtx != origin.is_rtx)
        raise BadInput(f"TensorRT and TensorRT-RTX count their releases apart. Leave out {others}.")
    return sorted(offers, key=lambda offer: numbers_of(offer.tensorrt))


def index_of(tensorrt: str, offers: Sequence[Offer]) -> int | None:
    """Of the offer that is this release. A wheel may be called 10.3.0 where a board says 10.3.0.30."""
    wanted = numbers_of(tensorrt)
    for index, offer in reversed(list(enumerate(offers))):
        numbers = numbers_of(offer.tensorrt)
        if wanted and numbers and numbers[: len(wanted)] == wanted[: len(numbers)]:
            return index
    return None
