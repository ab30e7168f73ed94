"""Strict, plain backends in pure Python. Import `cpu` or `device` to register one."""
