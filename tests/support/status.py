def last_status(app):
    """Returns the status of the model that was used last."""
    return app.residents.snapshot.foremost
