"""What a population's disc implies for each object, if its measured mass is taken as the true one."""

from jaxsel.model import Rows
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.population.population import LUMINOSITY_COLUMN, Population


def derive_columns(model: Population, rows: Rows) -> Rows:
    """Return `log_mbh`, `log_edd`, `log_lbol`, and `log_l2500` without host light, for a model with fixed numbers."""
    log_mbh, log_l = rows["log_mbh"], model.host_light.subtract(rows[LUMINOSITY_COLUMN])
    log_edd, _ = model.disc.log_eddington(log_l, log_mbh, model.compute_log_efficiency(log_mbh))
    return {
        "log_mbh": log_mbh,
        "log_edd": log_edd,
        "log_lbol": log_mbh + log_edd + LOG_EDDINGTON,
        LUMINOSITY_COLUMN: log_l,
    }
