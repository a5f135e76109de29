from support.home import own_home  # noqa: F401
