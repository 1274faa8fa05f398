SELECT key::text, encode(value, 'hex'), false FROM {cells} WHERE key = ANY ('{keys}'::uuid[]);
