"""Put fastprior's assigners into other libraries' models. Import the module of your library."""
