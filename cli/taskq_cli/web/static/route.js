// What is on view. It lives in the address's fragment, so Back, reloading and bookmarks work.

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const query = (fields) =>
  new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();

export const changed = (fields) => `#${query({ ...route(), ...fields })}`;

export const jobAddress = (job) => `#${query({ job })}`;
