"""Object stores and web servers: requests that retry, a bounded cache, and URLs as paths."""
