"""The simulations and figures of docs/gallery.md. Each module has one `make_figure`."""
