"""Everything that an operator can set, read from the environment."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    Field,
    HttpUrl,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from maskloop.workspace import Connection, Workspace
from maskloop_core.errors import MaskloopError

BaseUrl = Annotated[str, AfterValidator(lambda url: str(HttpUrl(url)).rstrip("/"))]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MASKLOOP_", env_ignore_empty=True, populate_by_name=True, frozen=True
    )

    # These five keep the names that the rest of the Label Studio ecosystem uses.
    label_studio_url: BaseUrl | None = Field(None, alias="LABEL_STUDIO_URL")
    label_studio_api_key: SecretStr | None = Field(None, alias="LABEL_STUDIO_API_KEY")
    basic_auth_user: str | None = Field(None, alias="BASIC_AUTH_USER")
    basic_auth_pass: SecretStr | None = Field(None, alias="BASIC_AUTH_PASS")
    redis_url: SecretStr | None = Field(None, alias="REDIS_URL")

    editor_url: BaseUrl | None = None  # Label Studio as browsers reach it, if not at `label_studio_url`
    workspace: Path = Path("maskloop-workspace")
    # The second names are those of Label Studio's stock SAM2 backend.
    sam2: str = Field(
        "facebook/sam2.1-hiera-tiny", validation_alias=AliasChoices("MASKLOOP_SAM2", "MODEL_CHECKPOINT")
    )
    device: str = Field("auto", validation_alias=AliasChoices("MASKLOOP_DEVICE", "DEVICE"))
    detector: str = "default"
    prelabeller: Path | None = None  # a trained segmenter's run, to pre-label in place of the detector
    batch: PositiveInt | None = None  # changed images per round; by default a tenth of the labelled ones
    ahead: PositiveInt = 8  # tasks kept encoded and pre-labelled ahead of the labellers
    allowed_image_hosts: str = ""  # private hosts that task URLs may name, separated by commas
    memory_cache_mb: PositiveInt = 256
    embedding_cache_mb: PositiveInt = 20_000
    image_cache_mb: PositiveInt = 20_000

    @model_validator(mode="after")
    def _credentials_come_as_a_pair(self) -> Self:
        if (self.basic_auth_user is None) != (self.basic_auth_pass is None):
            raise ValueError("set both BASIC_AUTH_USER and BASIC_AUTH_PASS, or neither")
        return self

    @property
    def credentials(self) -> tuple[str, str] | None:
        """The user and password that the backend asks for."""
        if self.basic_auth_user is None or self.basic_auth_pass is None:
            return None
        return self.basic_auth_user, self.basic_auth_pass.get_secret_value()

    def as_environment(self) -> dict[str, str]:
        """Return the variables from which a child process reads these same settings."""
        return {
            _variable(name): value.get_secret_value() if isinstance(value, SecretStr) else str(value or "")
            for name, value in self
        }


def load_settings(**options: Any) -> Settings:
    """Read the environment. Each option that is not None takes precedence over it."""
    given = {Settings.model_fields[name].alias or name: v for name, v in options.items() if v is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        problem = error.errors()[0]  # its text alone, since the input may be a secret
        subject = _variable(str(problem["loc"][0])) if problem["loc"] else "A setting"
        raise MaskloopError(f"{subject} is not valid: {problem['msg']}.") from None


def connected(settings: Settings, connection: Connection | None) -> Settings:
    """Point the settings at a remembered Label Studio. A token stays with the URL that it came with."""
    if connection is None or (
        settings.label_studio_url == connection.label_studio_url
        and settings.label_studio_api_key
        and not connection.own_studio
    ):
        return settings
    update = {
        "label_studio_url": connection.label_studio_url,
        "label_studio_api_key": SecretStr(connection.api_key),
    }
    return settings.model_copy(update=update)


def service_settings(workspace: Path | None) -> Settings:
    """Return the settings of `serve`, `worker` and `connect`, where the environment comes first."""
    settings = load_settings(workspace=workspace)
    return (
        settings
        if settings.label_studio_url
        else connected(settings, Workspace(settings.workspace).connection())
    )


def _variable(name: str) -> str:
    field = Settings.model_fields.get(name)
    return name if field is None else field.alias or f"MASKLOOP_{name.upper()}"
