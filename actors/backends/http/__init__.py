"""HTTP for model servers: connections, proxies, errors and the framing of streams. It knows no provider."""
