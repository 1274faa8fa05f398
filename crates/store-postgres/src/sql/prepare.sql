SET LOCAL statement_timeout = '3s';
DO $do$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = '{name}') THEN
        EXECUTE $statement$
{statement}
        $statement$;
    END IF;
END $do$;
