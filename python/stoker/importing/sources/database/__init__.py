"""Many tables joined by keys: a folder of files, a SQLite file or a PostgreSQL database."""
