"""The entry points through which PyTorch finds the back end.

Before 2.14 PyTorch has only one that runs at the end of every `import torch`. So this is quick, and
stands outside `sley.distributed`, which may be the very module that is importing torch.
"""


def _create_backend(group: object, pg_options: object) -> object:
    from sley.distributed._backend import create_backend

    return create_backend(group, pg_options)


def register() -> None:
    """Make the name "sley" known to PyTorch. Only a package without entry points needs this."""
    import torch.distributed as dist

    if dist.is_available() and "sley" not in dist.Backend.backend_list:
        dist.Backend.register_backend(
            "sley",
            _create_backend,  # type: ignore[arg-type]
            extended_api=True,
            devices=["cpu", "cuda"],
        )
