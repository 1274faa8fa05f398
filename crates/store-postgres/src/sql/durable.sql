SELECT FROM set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
