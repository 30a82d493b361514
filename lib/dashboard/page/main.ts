import type { Overview } from '../protocol.js';
import { call } from './api.js';
import type { LookUp } from './customer-link.js';
import { byId } from './dom.js';
import { Feed } from './feed.js';
import { bannersView, healthView } from './health-view.js';
import { Limits } from './limits.js';
import { overridesView } from './overrides-view.js';
import { render } from './render.js';
import { Search } from './search.js';

const search = new Search();
const lookUp: LookUp = (subject) => search.show(subject);
const limits = new Limits(lookUp);

const overview = new Feed<Overview>((fetched) => {
  render(byId('health'), ...healthView(fetched));
  render(byId('banners'), ...bannersView(fetched));
  limits.show(fetched);
  render(byId('overrides'), ...overridesView(fetched, lookUp));
});
void overview.follow((signal) => call('overview', {}, signal));
