"""SPNEGO tokens from the system's Kerberos library.

The bindings on offer all need a compiler to install, and only one call is needed of them.
"""

import base64
import ctypes
import ctypes.util
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache

from ebbtide.model.errors import NotReady

_ERROR_BITS = 0xFFFF0000
_OF_THE_MECHANISM = 2


class _Buffer(ctypes.Structure):
    _fields_ = (("length", c_size_t), ("value", c_void_p))


class _Oid(ctypes.Structure):
    _fields_ = (("length", c_uint32), ("elements", c_char_p))


_HOST_BASED_SERVICE = _Oid(10, bytes.fromhex("2a864886f71201020104"))
_SPNEGO = _Oid(6, bytes.fromhex("2b0601050502"))


def authorization(host: str) -> str:
    """Blocks. The header for one request, from the ticket cache or from KRB5_CLIENT_KTNAME."""
    library = _library()
    minor, name, context, token = c_uint32(), c_void_p(), c_void_p(), _Buffer()
    text = ctypes.create_string_buffer(f"HTTP@{host}".encode())
    service = _Buffer(len(text.value), ctypes.addressof(text))
    try:
        major = library.gss_import_name(
            byref(minor), byref(service), byref(_HOST_BASED_SERVICE), byref(name)
        ) or library.gss_init_sec_context(
            *(byref(minor), None, byref(context), name, byref(_SPNEGO)),
            *(0, 0, None, None, None, byref(token), None, None),
        )
        if major & _ERROR_BITS:
            raise NotReady(
                f"cannot get a Kerberos ticket for HTTP/{host}: {_reason(minor)}; "
                "run kinit, or set KRB5_CLIENT_KTNAME to a keytab"
            )
        return f"Negotiate {base64.b64encode(_take(token)).decode()}"
    finally:
        library.gss_delete_sec_context(byref(minor), byref(context), None)
        library.gss_release_name(byref(minor), byref(name))


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(ctypes.util.find_library("gssapi_krb5") or "libgssapi_krb5.so.2")
    except OSError:
        raise NotReady(
            "the cluster asks for Kerberos; install MIT Kerberos, as krb5-user or krb5-workstation"
        ) from None


def _reason(code: c_uint32) -> str:
    message = _Buffer()
    _library().gss_display_status(
        byref(c_uint32()), code, _OF_THE_MECHANISM, None, byref(c_uint32()), byref(message)
    )
    return _take(message).decode(errors="replace").strip("\0 ")


def _take(buffer: _Buffer) -> bytes:
    data = ctypes.string_at(buffer.value, buffer.length)
    _library().gss_release_buffer(byref(c_uint32()), byref(buffer))
    return data
