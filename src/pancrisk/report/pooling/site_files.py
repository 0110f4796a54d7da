"""Reads the outputs that sites send, and explains any that `pool` cannot use."""

from collections.abc import Sequence
from pathlib import Path

from pancrisk.errors import InputError
from pancrisk.pipeline.pooling.identity import label_sites
from pancrisk.pipeline.pooling.site_results import SiteResults
from pancrisk.pipeline.pooling.sums_file import SUMS_FILE, SiteSums, load_sums
from pancrisk.report.release import load_results
from pancrisk.spec.base import parse_definition


def load_site_results(
    paths: Sequence[Path], *, allow_local_definitions: bool
) -> dict[str, SiteResults]:
    """Return the releasable results at each of `paths`, by the site's label."""
    sites = []
    for path in paths:
        if path.name == SUMS_FILE:
            raise InputError(
                f"{path} is for a joint fit. Pass --refit, or specify each site's DIR."
            )
        sites.append(site := _parse_results(path))
        if site.internal:
            raise InputError(
                f"{path} is an exact report, whose small counts would enter the pooled one. Specify "
                "the directory without .internal in its name, or pass --refit for a joint fit."
            )
    identities = [site.pooling.site for site in sites]
    labels = label_sites(paths, identities, allow_local_definitions=allow_local_definitions)
    return dict(zip(labels, sites, strict=True))


def load_site_sums(paths: Sequence[Path], *, allow_local_definitions: bool) -> dict[str, SiteSums]:
    """Return the sums at each of `paths`, by the site's label."""
    for path in paths:
        if path.is_dir() and not (path / SUMS_FILE).exists():
            problem = _parse_results(path).pooling.refit_problem
            advice = f"Specify the site's DIR.internal, or the {SUMS_FILE} from it."
            raise InputError(f"{path} has no {SUMS_FILE}. {problem or advice}")
    sites = [load_sums(path) for path in paths]
    identities = [site.site for site in sites]
    labels = label_sites(paths, identities, allow_local_definitions=allow_local_definitions)
    return dict(zip(labels, sites, strict=True))


def _parse_results(path: Path) -> SiteResults:
    document = load_results(path)
    if "pooling" not in document:
        raise InputError(
            f"{path} has nothing to pool. Specify what this release's validate wrote, for a site "
            "with enough outcomes to measure the model's performance."
        )
    return parse_definition(SiteResults, document, str(path))
