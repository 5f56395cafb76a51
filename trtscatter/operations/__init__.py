"""One file for each operation, or for a family that shares its logic. CONTRIBUTING.md says how to add one.

Every file here is imported when a table of operators is first read, and nothing lists them. A file declares
its operators' traits, adds its functions to the tables of the layers below (`OUTLINES`, `PROPERTIES`,
`PADDING`, `LOWERINGS` and so on), and may define `Replacement`s and `Rule`s.
"""
