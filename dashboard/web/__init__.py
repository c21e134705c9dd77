"""What every request passes through: middleware, the API's mount, the admin, template tags."""
