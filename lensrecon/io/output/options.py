"""The options that all commands which write images share."""

from typing import Annotated, TypedDict

from lensrecon.runtime.options import Option


class GuardOptions(TypedDict, total=False):
    overwrite: Annotated[
        bool, Option("Replace existing files that are not this job's earlier results.", default=False)
    ]
