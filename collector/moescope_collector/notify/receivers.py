"""The receivers that the settings name, and one attempt to reach any of them."""

import base64
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from moescope_collector.config import secret_variable
from moescope_collector.errors import UserError
from moescope_collector.notify.formats import alertmanager, pagerduty, slack, webhook
from moescope_collector.notify.queueing.delivery import Delivery
from moescope_collector.notify.queueing.grouping import Route
from moescope_collector.notify.secret import KEY_PREFIX, Secret, SecretUrl, SigningSecret
from moescope_collector.notify.sending.post import Answer, Request, post
from moescope_collector.notify.settings import Alertmanager, NotifySettings, Receiver, Webhook

URL_VARIABLE, SECRET_VARIABLE = "MOESCOPE_WEBHOOK_URL", "MOESCOPE_WEBHOOK_SECRET"
NAME_FOR_VARIABLE = "default-webhook"
SECRET_FILE = "webhook-secret"

AnySecret = TypeVar("AnySecret", bound=Secret)

FORMATS: dict[str, Callable[[Any, Delivery, str], Request | None]] = {
    "webhook": webhook.request,
    "slack": slack.request,
    "pagerduty": pagerduty.request,
    "alertmanager": alertmanager.request,
}


def receivers_in(settings: NotifySettings, data: Path) -> list[Receiver]:
    """With the environment's webhook, a signing secret for every webhook, and all secrets readable."""
    receivers = list(settings.receivers)
    if url := _from_variable(SecretUrl, URL_VARIABLE):
        if any(receiver.name == NAME_FOR_VARIABLE for receiver in receivers):
            raise UserError(f"{URL_VARIABLE} makes a receiver named {NAME_FOR_VARIABLE}. Rename the other.")
        receivers.append(Webhook(name=NAME_FOR_VARIABLE, type="webhook", url=url))
    for place, receiver in enumerate(receivers):
        if isinstance(receiver, Webhook) and not receiver.secret:
            receiver = receivers[place] = receiver.model_copy(update={"secret": _default_secret(data)})
        _check_secrets(receiver)
    return receivers


def route_of(receiver: Receiver, defaults: NotifySettings) -> Route:
    filters = (receiver.min_severity, receiver.match, receiver.exclude)
    if isinstance(receiver, Alertmanager):
        return Route(receiver.name, ["model"], 0, alertmanager.RESEND_S, *filters)
    return Route(
        receiver.name,
        defaults.group_by if receiver.group_by is None else receiver.group_by,
        defaults.group_interval if receiver.group_interval is None else receiver.group_interval,
        receiver.repeat_interval or defaults.repeat_interval,
        *filters,
    )


def send(receiver: Receiver, delivery: Delivery, external_url: str) -> Answer:
    try:
        request = FORMATS[receiver.type](receiver, delivery, external_url)
    except ValueError as error:  # a secret's file may be missing for a moment while it is replaced
        return Answer("retry", str(error))
    return post(request) if request else Answer("accepted", "Nothing to send")


def _from_variable(kind: type[AnySecret], name: str) -> AnySecret | None:
    if not secret_variable(name):
        return None
    file = os.environ.get(f"{name}_FILE")
    return kind(file=Path(file).absolute()) if file else kind(env=name)


def _default_secret(data: Path) -> SigningSecret:
    if secret := _from_variable(SigningSecret, SECRET_VARIABLE):
        return secret
    file = data.absolute() / SECRET_FILE
    try:
        if not file.exists() or not file.stat().st_size:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)
            file.write_text(f"{KEY_PREFIX}{base64.b64encode(secrets.token_bytes(32)).decode()}\n", "ascii")
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}. Or set {SECRET_VARIABLE}.") from None
    return SigningSecret(file=file)


def _check_secrets(receiver: Receiver) -> None:
    for name, value in [*receiver, *getattr(receiver, "headers", {}).items()]:
        try:
            if isinstance(value, Secret):
                value.read()
        except ValueError as error:
            raise UserError(f"Receiver {receiver.name}, {name}: {error}.") from None
