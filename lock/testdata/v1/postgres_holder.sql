SELECT pg_advisory_xact_lock(-6622189671319299784);
