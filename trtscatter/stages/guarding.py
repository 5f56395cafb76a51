"""The rewrite of `fix`, with the counts that `report_bad_indices` asks for."""

from collections.abc import Mapping

from trtscatter import bad_indices
from trtscatter.analysis.analysis import Analysis
from trtscatter.analysis.sites import Site
from trtscatter.findings import Finding, Rewrite
from trtscatter.options import Settings
from trtscatter.passes.scatter import counting
from trtscatter.passes.scatter.rewrite import rewrite
from trtscatter.rules.indices import uncounted_site


def sites_to_count(analysis: Analysis, settings: Settings) -> list[Site]:
    """Each must be replaced too: its guard lets the model run on to its outputs."""
    found = counting.candidates(analysis, settings.target) if settings.report_bad_indices else {}
    return [site for site, obstacle in found.items() if obstacle is None]


def rewrite_and_count(
    analysis: Analysis, wanted: Mapping[Site, bool], settings: Settings
) -> tuple[list[Rewrite], list[Finding]]:
    if not settings.report_bad_indices or counting.has_counts(analysis.model):
        return rewrite(analysis, wanted, settings), []
    counters = counting.add_counters(analysis, sites_to_count(analysis, settings), settings.target)
    rewrites = rewrite(analysis, wanted, settings)
    counted = counting.add_output(analysis.model, counters)
    added = Rewrite(node=bad_indices.OUTPUT, lowering="count", summary="an output that counts bad indices")
    return [*rewrites, added], [uncounted_site.legend(counted)]
