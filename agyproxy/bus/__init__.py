"""A bidirectional JSON-RPC message bus with typed middleware. It knows nothing of ACP."""

from agyproxy.bus.bus import Bus, open_background
from agyproxy.bus.frames import JSON, Frame, Lines
from agyproxy.bus.handlers import Forward, MiddlewareError, on
from agyproxy.bus.link import Link
from agyproxy.bus.loading import in_order
from agyproxy.bus.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    REQUEST_CANCELLED,
    Message,
    Notification,
    Protocol,
    Request,
    RpcError,
    Side,
    UntypedNotification,
    UntypedRequest,
)
from agyproxy.bus.middleware import Middleware
from agyproxy.bus.models import Misfit, Model
from agyproxy.bus.observer import Observer
from agyproxy.bus.options import option, parse_bool
from agyproxy.bus.timers import Timer

__all__ = [
    "INTERNAL_ERROR",
    "INVALID_PARAMS",
    "JSON",
    "METHOD_NOT_FOUND",
    "REQUEST_CANCELLED",
    "Bus",
    "Forward",
    "Frame",
    "Lines",
    "Link",
    "Message",
    "Middleware",
    "MiddlewareError",
    "Misfit",
    "Model",
    "Notification",
    "Observer",
    "Protocol",
    "Request",
    "RpcError",
    "Side",
    "Timer",
    "UntypedNotification",
    "UntypedRequest",
    "in_order",
    "on",
    "open_background",
    "option",
    "parse_bool",
]
