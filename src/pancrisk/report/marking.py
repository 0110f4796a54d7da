"""The not-for-release mark on the files of an internal report."""

INTERNAL_MARK = "Not for release: exact counts"
INTERNAL_COLUMN = "not_for_release"
INTERNAL_FILE = "NOT_FOR_RELEASE.txt"
INTERNAL_NOTICE = (
    f"{INTERNAL_MARK}. The files in this directory can identify patients, so keep them where the "
    "data are kept. The directory of the same name without .internal is the version to release."
)
