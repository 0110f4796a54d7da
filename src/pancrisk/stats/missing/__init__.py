"""Multiple imputation, and pooling its results."""

from pancrisk.stats.missing.chained import Imputations, impute, impute_columns
from pancrisk.stats.missing.pooling import Pooled, pool, pooled_wald

__all__ = ["Imputations", "Pooled", "impute", "impute_columns", "pool", "pooled_wald"]
