SELECT needed FROM unnest({rights}::text[]) AS needed WHERE NOT has_table_privilege('{table}', needed);
