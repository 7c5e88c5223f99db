"""The values that JSON cannot hold, in each spelling that Keras has had for them."""

from typing import Any

import numpy as np


def decoded(item: Any) -> Any:
    if isinstance(item, list):
        return [decoded(x) for x in item]
    if not isinstance(item, dict):
        return item
    match item := {key: decoded(value) for key, value in item.items()}:
        case {"class_name": "__tuple__" | "TensorShape"}:
            items = item.get("items", item.get("config"))
            return tuple(items["value"] if isinstance(items, dict) else items or ())
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": bounds}:
            return slice(bounds["start"], bounds["stop"], bounds["step"])
        case {"class_name": "__numpy__" | "__tensor__", "config": array}:
            return np.array(array["value"], array["dtype"])[()]
        case {"type": "ndarray", "value": value}:
            return value
        case {"class_name": "Policy" | "DTypePolicy" | "FloatDTypePolicy", "config": policy}:
            return policy["name"]
    return item
