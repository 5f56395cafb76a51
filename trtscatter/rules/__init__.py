"""The findings, one check to a file. A check of one operation is in its file in `trtscatter.operations`.

Codes are stable: 1xx refused, 2xx index values, 3xx silently wrong, 4xx the build, 5xx comparisons,
6xx the export.
"""
