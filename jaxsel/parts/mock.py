"""The keys of the `mock` table that every model has."""

from jaxsel.parts.base import ConfigTable, Part, setting


class MockSettings(Part):
    """The `mock` table. Each model extends it."""

    truth: ConfigTable = setting(
        default_factory=dict,
        kw_only=True,
        description="Overrides of the model's tables, which give the model that mocks are drawn from. They must fix "
        "each free parameter. The path of a fit or a posterior, alone or as the key `result`, supplies its fitted "
        "model.",
    )
