from bncount.core.labels.spelling import NA_VALUES  # noqa
