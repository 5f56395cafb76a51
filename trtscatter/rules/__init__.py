"""One finding to a file.

Codes are stable: 1xx refused, 2xx index values, 3xx silently wrong, 4xx the build, 5xx comparisons.
"""

from trtscatter.rules import (
    assumed_distinct,
    duplicate_writes,
    if_wrapper,
    ignored_reduction,
    invalid_node,
    larger_updates,
    lost_mean,
    negative_index,
    nvidia_plugin_fault,
    out_of_range,
    refused_cache_form,
    refused_reduction,
    refused_type,
    size_assertion,
    spelled_none,
    stage_findings,
    unchecked_site,
    unusable_plugin_node,
)

RULES = (
    refused_reduction.RULE,
    size_assertion.RULE,
    spelled_none.RULE,
    refused_type.RULE,
    refused_cache_form.RULE,
    larger_updates.RULE,
    invalid_node.RULE,
    if_wrapper.RULE,
    unusable_plugin_node.RULE,
    out_of_range.RULE,
    duplicate_writes.RULE,
    negative_index.RULE,
    assumed_distinct.RULE,
    unchecked_site.RULE,
    ignored_reduction.RULE,
    nvidia_plugin_fault.RULE,
    lost_mean.RULE,
    stage_findings.PARSER_REFUSAL,
    stage_findings.BUILD_FAILURE,
    stage_findings.GUESSED_PROFILE,
    stage_findings.FIXED_DIFFERS,
)
